"""From bytes to links, text and signatures. No input makes anything here raise or run without bound."""
