"""The operator families. `registry` says how a function here becomes an operator's lowering."""
