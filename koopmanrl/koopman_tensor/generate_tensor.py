"""`python -m koopmanrl.koopman_tensor.generate_tensor`: the same as `koopmanrl generate_tensor`."""

from koopmanrl.__main__ import main

if __name__ == "__main__":
    main("generate_tensor")
