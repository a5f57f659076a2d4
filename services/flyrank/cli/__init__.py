"""The command line, and the supervisor behind `flyrank serve`."""
