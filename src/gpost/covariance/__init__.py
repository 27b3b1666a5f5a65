"""Terms as processes, features and blocks, and the linear algebra on them."""
