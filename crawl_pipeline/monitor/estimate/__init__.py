"""How long a wave will take: before it begins, with its disk and cost, and while it runs."""
