"""What is known of particular packages and messages, as tables that say where each row is from.

`scan`, `run` and `explain` all read these. The diagnosis of a binding or a shadowed library never
does, though its advice may.
"""
