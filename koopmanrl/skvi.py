"""`python -m koopmanrl.skvi`: the same as `koopmanrl skvi`."""

from koopmanrl.__main__ import main

if __name__ == "__main__":
    main("skvi")
