"""Jobs: plans, turned into stages of tasks."""
