"""Follow processes with ptrace, and read their stacks."""
