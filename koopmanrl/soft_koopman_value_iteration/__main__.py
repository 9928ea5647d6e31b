"""`python -m koopmanrl.soft_koopman_value_iteration`: the same as `koopmanrl skvi`."""

from koopmanrl.__main__ import main

if __name__ == "__main__":
    main("skvi")
