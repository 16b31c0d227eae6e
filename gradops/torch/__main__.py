"""`python -m gradops.torch`"""

from gradops._frameworks.runner import main

if __name__ == "__main__":
    main()
