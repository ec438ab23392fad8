package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"node-recycler/internal/fleet"
)

const fixCredentials = "give the controller's ServiceAccount an IAM role, with eks.amazonaws.com/role-arn in serviceAccount.annotations, " +
	"or with an EKS Pod Identity association and then a restart of the pods, and check that role's trust policy; on a workstation, sign in to AWS"

// ownedByCluster has a simulation meet the condition of the policy in docs/aws.md.
const ownedByCluster = "--context-entries ContextKeyName=autoscaling:ResourceTag/kubernetes.io/cluster/CLUSTER,ContextKeyValues=owned,ContextKeyType=string"

// Check tries, on one managed node, the reads that its retirement would make.
// It changes nothing.
func (c *Cloud) Check(ctx context.Context, n *fleet.Node) []fleet.Finding {
	findings := c.checkReads(ctx, n)
	if slices.ContainsFunc(findings, func(f fleet.Finding) bool { return f.Stops != fleet.NoWork }) {
		return findings
	}
	return append(findings, untested("autoscaling:TerminateInstanceInAutoScalingGroup", "Auto Scaling has no dry run", ownedByCluster))
}

func (c *Cloud) checkReads(ctx context.Context, n *fleet.Node) []fleet.Finding {
	r, at, err := c.regionOf(ctx, n)
	if err != nil {
		return []fleet.Finding{failure("node "+n.Name, err, "check the node's providerID, and AWS_REGION")}
	}
	found, err := r.describe(ctx, []string{at.instance})
	findings := []fleet.Finding{readFinding("ec2:DescribeInstances", err, fleet.Warning,
		"the Node's own age, id and pool are trusted, and an accepted termination counts as done")}
	if err != nil {
		return findings
	}
	subject := "instance " + at.instance
	i, err := r.instanceOf(found, n, at)
	switch {
	case errors.Is(err, fleet.ErrGone):
		return append(findings, warning(subject, "it is gone, so nothing more could be tried", "run the check again after its Node has been deleted"))
	case err != nil:
		return append(findings, failure(subject, err, "use a role of the account that the nodes run in, and set AWS_REGION="+cmp.Or(at.region, "REGION")))
	case i.group == "":
		return append(findings, warning(subject, "it is in no Auto Scaling group, so it is never terminated", "leave its node out with NODE_SELECTOR"))
	}
	findings = append(findings, readFinding("autoscaling:DescribeAutoScalingInstances", r.addLifecycles(ctx, found), fleet.Warning,
		"an instance on standby, or waiting on a hook, looks like one in service"))
	g, err := r.group(ctx, i.group)
	findings = append(findings, readFinding("autoscaling:DescribeAutoScalingGroups", err, fleet.Warning,
		"a group that was scaled down looks like a late replacement, and one that cannot launch goes unnoticed"))
	_, err = c.GroupFailure(ctx, r.name+"/"+i.group, time.Now())
	findings = append(findings, readFinding("autoscaling:DescribeScalingActivities", fleet.IgnoreGone(err), fleet.Warning,
		"a group that was scaled down for lack of capacity is noticed only if moved pods stay Pending"))
	if g.cannotLaunch != "" {
		findings = append(findings, warning("group "+i.group, g.cannotLaunch+", so its instances are not terminated",
			"unless the group is being deleted, run: aws autoscaling resume-processes --scaling-processes Launch --region "+r.name+" --auto-scaling-group-name "+i.group))
	}
	return findings
}

// CheckQueueURL has a failure if the URL alone shows that the queue cannot be used. It contacts nothing.
func CheckQueueURL(url string) []fleet.Finding {
	if !strings.HasSuffix(url, ".fifo") {
		return nil
	}
	return []fleet.Finding{failure("queue", errors.New("it is a FIFO queue, in which one message that has to wait holds up all later ones"), "set QUEUE_URL to a standard queue")}
}

// CheckQueue tests the queue's permissions, as far as it can without receiving a message, and the nodes' tags.
func (c *Cloud) CheckQueue(ctx context.Context, opts QueueOptions, nodes []*fleet.Node) []fleet.Finding {
	if failures := CheckQueueURL(opts.URL); len(failures) > 0 {
		return failures
	}
	r, err := c.region(ctx, queueRegion(opts.URL))
	if err != nil {
		return []fleet.Finding{failure("queue", err, "set AWS_REGION to the queue's region")}
	}
	_, err = call(ctx, r, r.sqs.GetQueueAttributes, &sqs.GetQueueAttributesInput{
		QueueUrl: &opts.URL, AttributeNames: []sqstypes.QueueAttributeName{sqstypes.QueueAttributeNameQueueArn},
	})
	if err != nil && !errors.Is(err, fleet.ErrDenied) {
		fix := fmt.Sprintf("check that QUEUE_URL names a queue in %s, and that SQS can be reached", r.name)
		if own := queueRegion(opts.URL); own != "" && own != r.name {
			fix = fmt.Sprintf("requests go to %s, so set QUEUE_URL to a queue there; if the nodes run in %s, set AWS_REGION=%[2]s instead", r.name, own)
		}
		return []fleet.Finding{failure("queue", err, fix)}
	}
	findings := []fleet.Finding{readFinding("sqs:GetQueueAttributes", err, fleet.Warning, "this check cannot tell whether the queue exists")}

	_, err = r.describe(ctx, []string{"i-00000000000000000"})
	if opts.ManagedTag != "" {
		findings = append(findings, readFinding("ec2:DescribeInstances for the queue", err, fleet.Failure,
			"no tag can be read for CHECK_TAG_BEFORE_DRAINING, so no message is acted on"))
		nodes = queueNodes(nodes)
		if err == nil && len(nodes) > 0 {
			findings = append(findings, r.checkTags(ctx, nodes, opts.ManagedTag))
		}
	} else {
		findings = append(findings, readFinding("ec2:DescribeInstances for the queue", err, fleet.Warning,
			"a message from before an instance's last start may drain it"))
	}
	return append(findings,
		untested("sqs:ReceiveMessage, sqs:DeleteMessage", "a test would receive a message", "--resource-arns QUEUE_ARN"),
		untested("autoscaling:CompleteLifecycleAction, autoscaling:RecordLifecycleActionHeartbeat", "Auto Scaling has no dry run", ownedByCluster))
}

// checkTags fails if the queue would drain none of the nodes.
func (r *region) checkTags(ctx context.Context, nodes []*fleet.Node, tag string) fleet.Finding {
	tagged := map[string]bool{}
	if err := r.describeNodes(ctx, nodes, func(i instance) { tagged[i.id] = i.has(tag) }); err != nil {
		return warning("tags", "could not be checked: "+err.Error(), "run the check again")
	}
	untagged := slices.DeleteFunc(slices.Clone(nodes), func(n *fleet.Node) bool { return tagged[n.InstanceID] })
	f := fleet.Finding{Verdict: fleet.OK, Subject: "aws: tags", Detail: fmt.Sprintf("%d of %d nodes have the tag %s", len(nodes)-len(untagged), len(nodes), tag)}
	if len(untagged) > 0 {
		f.Verdict, f.Detail = fleet.Warning, f.Detail+"; the queue does not drain the others, such as "+untagged[0].Name
		f.Fix = fmt.Sprintf("set CHECK_TAG_BEFORE_DRAINING=false, or tag their Auto Scaling groups with PropagateAtLaunch, and each running instance, as in: "+
			"aws ec2 create-tags --region %s --resources %s --tags Key=%s,Value=true", r.name, untagged[0].InstanceID, tag)
	}
	if len(untagged) == len(nodes) {
		f.Verdict = fleet.Failure
	}
	return f
}

// readFinding reports on one read. ifDenied and consequence apply if its permission is missing.
func readFinding(action string, err error, ifDenied fleet.Verdict, consequence string) fleet.Finding {
	switch {
	case err == nil:
		return fleet.Finding{Verdict: fleet.OK, Subject: "aws: " + action, Detail: "allowed"}
	case errors.Is(err, fleet.ErrDenied):
		return fleet.Finding{Verdict: ifDenied, Subject: "aws: " + action, Detail: "denied: " + consequence, Fix: "allow this action in the role's policy, as in docs/aws.md"}
	}
	return failure(action, err, "check that AWS can be reached from here, and try again")
}

// failure reports a failed check. If the credentials caused it, they become the subject.
func failure(subject string, err error, fix string) fleet.Finding {
	if errors.Is(err, fleet.ErrCredentials) {
		return fleet.Finding{Verdict: fleet.Failure, Subject: "aws: credentials", Detail: err.Error(), Fix: fixCredentials, Stops: fleet.ReleaseWork}
	}
	return fleet.Finding{Verdict: fleet.Failure, Subject: "aws: " + subject, Detail: err.Error(), Fix: fix}
}

func warning(subject, detail, fix string) fleet.Finding {
	return fleet.Finding{Verdict: fleet.Warning, Subject: "aws: " + subject, Detail: detail, Fix: fix}
}

// untested gives the command that asks IAM instead. Without the flags in scope, IAM would say no to a role that is limited as it should be.
func untested(actions, why, scope string) fleet.Finding {
	return warning(actions, "not tested: "+why,
		"to confirm it, run: aws iam simulate-principal-policy --policy-source-arn ROLE_ARN --action-names "+strings.ReplaceAll(actions, ",", "")+" "+scope)
}
