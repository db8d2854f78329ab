"""The HTTP application that the ingress serves."""
