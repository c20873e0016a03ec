"""From bytes to links, text and signatures. No I/O, and no input makes anything here raise or run without bound."""
