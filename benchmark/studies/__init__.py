"""Publications as data: their suites, published figures and claims."""
