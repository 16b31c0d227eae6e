"""`python -m gradops.jax`"""

from gradops._frameworks import start_runner

if __name__ == "__main__":
    start_runner("jax")
