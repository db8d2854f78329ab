"""What the ingress serves: the routes, the console, and the `Decider` behind them."""
