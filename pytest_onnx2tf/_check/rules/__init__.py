"""The rules that make the verdict. Each decides one thing."""
