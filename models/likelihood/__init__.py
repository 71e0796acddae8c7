"""The terms from which every likelihood is made, and their summaries."""
