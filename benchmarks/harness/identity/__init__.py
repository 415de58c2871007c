"""What a result depends on in the user's code: its modules, its variables, and what it reads while it runs."""
