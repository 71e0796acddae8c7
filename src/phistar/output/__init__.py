"""Tables, figures, reports and saved results."""
