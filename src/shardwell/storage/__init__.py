"""Files: finding them, noticing that they changed, and writing them so that they survive a crash."""
