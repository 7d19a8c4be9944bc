"""Instrumental variables: 2SLS, LIML and GMM, and the checks that go with them."""
