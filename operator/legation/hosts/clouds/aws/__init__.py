"""AWS: hosts, and ECR."""

import re
from collections.abc import Sequence

from legation.api.hostclass import Account
from legation.hosts.clouds.cloud import METADATA_URL, Cloud

# A `g` after the generation means Graviton: t4g, m7gd, im4gn.
_ARM_TYPE = re.compile(r"a1\.|[a-z]+[0-9]+g")


class AwsCloud(Cloud):
    name = "aws"
    sdk_module = "botocore"
    user_data_limit = 16 * 1024
    attestor = "aws_iid"
    nat_scope = "a subnet and a route table"

    def boot_commands(self, account: Account) -> Sequence[Sequence[str]]:
        """The ECS-optimised image would join the VM to an ECS cluster, and its SSM agent is a way in."""
        units = ["ecs.service", *([] if account.aws and account.aws.ssm_agent else ["amazon-ssm-agent.service"])]
        # A unit whose file is in /etc cannot be masked, so each is disabled first.
        return [("systemctl", verb, "--now", "--no-block", unit) for unit in units for verb in ("disable", "mask")]

    def may_replace(self, size: str, other: str) -> bool:
        return bool(_ARM_TYPE.match(size)) == bool(_ARM_TYPE.match(other))

    def registry_login(self, account: Account, host: str) -> str | None:
        ecr = re.fullmatch(r"[0-9]+\.dkr\.ecr\.([-a-z0-9]+)\.(amazonaws\.com(?:\.cn)?)", host)
        if not (ecr and account.aws and account.aws.instance_profile):
            return None
        return f"aws {host} {METADATA_URL} https://api.ecr.{ecr[1]}.{ecr[2]}/ {ecr[1]}"
