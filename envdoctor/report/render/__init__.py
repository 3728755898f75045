"""Write a report in each of its formats."""
