"""What the suites time, each as a process of its own."""
