"""Model predictive control: what is asked of it, the program of one step, the loop, and the policy that users meet."""
