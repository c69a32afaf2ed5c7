import pytest

from bulkfence.storage import Storage


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"AWS_ACCESS_KEY_ID": "k", "AWS_REGION": ""}, {"id": "k"}),
        ({"AWS_REGION": "near", "AWS_DEFAULT_REGION": "far"}, {"where": "near"}),
        ({"AWS_ENDPOINT_URL": "any", "AWS_DEFAULT_REGION": "far"}, {"url": "any", "where": "far"}),
        ({"AWS_ENDPOINT_URL": "any", "AWS_ENDPOINT_URL_S3": "own"}, {"url": "own", "where": "us-east-1"}),
        ({"AWS_ENDPOINT_URL_S3": "own"}, {"url": "own", "where": "us-east-1"}),
    ],
)
def test_the_more_specific_variable_wins_and_an_endpoint_always_has_a_region(variables, options):
    assert Storage(variables).s3_settings.as_options(key="id", endpoint="url", region="where") == options
