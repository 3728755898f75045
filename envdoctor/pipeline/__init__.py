"""One module a command, joining the stages. Only this package decides what runs next."""
