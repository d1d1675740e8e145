"""What PPO, A2C and A3C share: a value critic, advantages, and the kernels of their gradients."""
