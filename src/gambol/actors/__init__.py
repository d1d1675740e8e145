"""Whatever chooses actions, such as a policy, a noise or a user's function, and the one loop that plays any of them."""
