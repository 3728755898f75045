"""What differs between a failure and its twin, from trials, a watched run or a log."""
