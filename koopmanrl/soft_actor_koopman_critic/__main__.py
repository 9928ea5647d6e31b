"""`python -m koopmanrl.soft_actor_koopman_critic`: the same as `koopmanrl sakc`."""

from koopmanrl.__main__ import main

if __name__ == "__main__":
    main("sakc")
