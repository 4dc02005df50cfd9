"""The release gate that the plugin and the command line share: settings, budgets and baselines."""
