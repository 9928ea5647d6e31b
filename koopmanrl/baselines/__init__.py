"""LQR, both soft actor-critics and REINFORCE. Train them with `koopmanrl.train`."""
