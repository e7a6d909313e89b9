//! The ServiceAccount that a controller runs as.

use std::path::PathBuf;

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use serde_json::{Value, json};

use crate::cluster::kubeconfig::write_kubeconfig;
use crate::{Api, eventually, sandbox};

pub struct Account {
    api: Api,
    manifest: Value,
    /// Its roles and their bindings.
    rights: Vec<Value>,
}

impl Account {
    /// `objects` are one ServiceAccount and its rights.
    pub(crate) fn create(api: &Api, mut objects: Vec<Value>) -> Self {
        let place = objects
            .iter()
            .position(|object| object["kind"] == "ServiceAccount")
            .expect("an account");
        let account = Self {
            api: api.clone(),
            manifest: objects.remove(place),
            rights: objects,
        };
        api.namespace(account.namespace());
        api.create(&account.manifest);
        account.issue_token();
        account.grant_rights();
        account
    }

    /// Uses a ServiceAccount that exists, with whatever rights it has.
    pub(crate) fn existing(api: &Api, manifest: Value) -> Self {
        let account = Self {
            api: api.clone(),
            manifest,
            rights: Vec::new(),
        };
        account.issue_token();
        account
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace(), self.name())
    }

    /// A client that is authenticated, authorised and audited as the controller is.
    pub fn client(&self) -> Api {
        Api::connect(&self.kubeconfig(None))
    }

    /// As in a pod, the token is in a file of its own.
    pub(crate) fn kubeconfig(&self, proxy: Option<&str>) -> PathBuf {
        write_kubeconfig(
            self.name(),
            &json!({"tokenFile": self.token_file()}),
            self.namespace(),
            proxy,
        )
    }

    /// Puts a new token in the file, and waits until the old one is refused.
    pub fn rotate_token(&self) {
        let old = json!({"spec": {"token": std::fs::read_to_string(self.token_file()).expect("a token")}});
        self.api.place_of(&self.manifest).delete();
        self.api.create(&self.manifest);
        self.issue_token();
        eventually("the old token to be refused", || {
            let review = self.api.request(
                "POST",
                "/apis/authentication.k8s.io/v1/tokenreviews",
                Some(&old),
            );
            (review.expect("a review")["status"]["authenticated"] != true)
                .then_some(())
                .ok_or("it is accepted")
        });
    }

    pub fn grant_rights(&self) {
        self.rights
            .iter()
            .for_each(|object| drop(self.api.create(object)));
        self.await_authoriser(true);
    }

    pub fn withdraw_rights(&self) {
        self.rights
            .iter()
            .for_each(|object| self.api.place_of(object).delete());
        self.await_authoriser(false);
    }

    fn issue_token(&self) {
        let path = kind::SERVICE_ACCOUNT.path(self.namespace(), self.name()) + "/token";
        let issued = self.api.request(
            "POST",
            &path,
            Some(&json!({"spec": {"expirationSeconds": 86_400}})),
        );
        std::fs::write(
            self.token_file(),
            text(&issued.expect("a token")["status"]["token"]),
        )
        .expect("a writable sandbox");
    }

    /// The API server's authoriser learns of a binding only a moment after the binding is written.
    fn await_authoriser(&self, is_allowed: bool) {
        for role in self
            .rights
            .iter()
            .filter(|object| object["rules"].is_array())
        {
            let rule = &role["rules"][0];
            let attributes = json!({
                "namespace": role["metadata"]["namespace"],
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "name": rule["resourceNames"][0],
                "verb": rule["verbs"][0],
            });
            let review = json!({"spec": {"user": self.user(), "resourceAttributes": attributes}});
            eventually(&format!("the rights of {} to change", self.user()), || {
                let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
                let answer = self
                    .api
                    .request("POST", path, Some(&review))
                    .expect("a review");
                (answer["status"]["allowed"] == is_allowed)
                    .then_some(())
                    .ok_or(answer)
            });
        }
    }

    fn token_file(&self) -> PathBuf {
        sandbox::scratch_dir().join(format!("{}.token", self.name()))
    }

    fn name(&self) -> &str {
        text(&self.manifest["metadata"]["name"])
    }

    fn namespace(&self) -> &str {
        text(&self.manifest["metadata"]["namespace"])
    }
}
