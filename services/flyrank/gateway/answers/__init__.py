"""What is read from a ranking: pages, matches, questions and exports."""
