package testenv

import (
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"node-recycler/internal/testenv/assert"
)

// Namespace creates a namespace, unless it exists.
func (c *Cluster) Namespace(t testing.TB, name string) {
	t.Helper()
	_, err := c.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	assert.NoError(t, unlessExists(err))
}

// KubeconfigFor returns the path of a kubeconfig with a ServiceAccount's token
// and namespace. It creates both if need be.
func (c *Cluster) KubeconfigFor(t testing.TB, namespace, account string) string {
	t.Helper()
	c.Namespace(t, namespace)
	accounts := c.Admin.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}, metav1.CreateOptions{})
	assert.NoError(t, unlessExists(err))
	token := Must(accounts.CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t).Status.Token

	// The authenticator's cache may still hold an account of the same name from before a Reset.
	Eventually(t, "the token to be accepted", func() bool {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review = Must(c.Admin.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{}))(t)
		if !review.Status.Authenticated { // It also caches a refusal, so get a new token.
			token = Must(accounts.CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t).Status.Token
		}
		return review.Status.Authenticated
	})
	path := filepath.Join(t.TempDir(), "kubeconfig")
	assert.NoError(t, writeKubeconfig(path, c.URL, c.ca, token, namespace))
	return path
}

// Grant gives a ServiceAccount rules in the whole cluster and rules in its own
// namespace, once, and returns when they are in force.
func (c *Cluster) Grant(t testing.TB, namespace, account string, everywhere, local []rbacv1.PolicyRule) {
	t.Helper()
	c.Namespace(t, namespace)
	ctx, api, create := t.Context(), c.Admin.RbacV1(), metav1.CreateOptions{}
	name := metav1.ObjectMeta{Name: "testenv-" + namespace + "-" + account}
	who := []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: account}}
	Must(api.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: everywhere}, create))(t)
	Must(api.Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: name, Rules: local}, create))(t)
	Must(api.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: name, Subjects: who, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name}}, create))(t)
	Must(api.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: name, Subjects: who, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name.Name}}, create))(t)

	for where, rules := range map[string][]rbacv1.PolicyRule{"": everywhere, namespace: local} {
		if len(rules) == 0 {
			continue
		}
		r := rules[0]
		resource, subresource, _ := strings.Cut(r.Resources[0], "/")
		ask := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + namespace + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: where, Verb: r.Verbs[0], Group: r.APIGroups[0], Resource: resource, Subresource: subresource,
			},
		}}
		if len(r.ResourceNames) > 0 {
			ask.Spec.ResourceAttributes.Name = r.ResourceNames[0]
		}
		Eventually(t, "the rules to be in force", func() bool {
			return Must(c.Admin.AuthorizationV1().SubjectAccessReviews().Create(ctx, ask, create))(t).Status.Allowed
		})
	}
}

func unlessExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func writeKubeconfig(path, url string, ca []byte, token, namespace string) error {
	const name = "testenv"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: url, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}
