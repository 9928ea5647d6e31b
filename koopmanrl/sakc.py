"""`python -m koopmanrl.sakc`: the same as `koopmanrl sakc`."""

from koopmanrl.__main__ import main

if __name__ == "__main__":
    main("sakc")
