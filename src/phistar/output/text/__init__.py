"""Results as tables and sentences, for the terminal, HTML, LaTeX and ECSV."""
