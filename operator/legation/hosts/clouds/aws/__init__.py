"""AWS: hosts, and ECR."""

import re

from legation.api.hostclass import Account
from legation.hosts.clouds.cloud import METADATA_URL, Cloud


class AwsCloud(Cloud):
    name = "aws"
    sdk_module = "botocore"
    user_data_limit = 16 * 1024
    # The ECS-optimised image would otherwise join the VM to an ECS cluster.
    boot_commands = (("systemctl", "mask", "--now", "--no-block", "ecs.service"),)
    attestor = "aws_iid"
    nat_scope = "a subnet and a route table"

    def registry_login(self, account: Account, host: str) -> str | None:
        ecr = re.fullmatch(r"[0-9]+\.dkr\.ecr\.([-a-z0-9]+)\.(amazonaws\.com(?:\.cn)?)", host)
        if not (ecr and account.aws and account.aws.instance_profile):
            return None
        return f"aws {host} {METADATA_URL} https://api.ecr.{ecr[1]}.{ecr[2]}/ {ecr[1]}"
