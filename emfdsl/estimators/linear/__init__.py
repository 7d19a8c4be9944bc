"""The linear core: a `workspace` of columns, a `regression` on them, what is `fitted`, and its `diagnostics`."""
