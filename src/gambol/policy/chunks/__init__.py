"""A policy that predicts chunks of actions by flow matching, as `gambol imitate` trains it."""
