"""`python -m gradops.torch`"""

from gradops._frameworks import start_runner

if __name__ == "__main__":
    start_runner("torch")
