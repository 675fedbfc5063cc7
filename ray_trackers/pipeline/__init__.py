"""How records travel: journal, delivery, logging processes and their supervisor. Internal."""
