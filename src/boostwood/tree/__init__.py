"""Tree parameters, the tree growing engine, and CART decision trees."""
