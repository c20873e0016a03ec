"""What a finished wave says to people: its attrition, the figures behind its report, and the documents."""
