"""What the algorithms share: collecting rollouts, rewards, advantages, and the pieces of the compiled path."""
