//! The lease, which Python's users see as it is.

use pyo3::prelude::*;

use crate::convert::Seconds;

/// How long the nodes keep a lock without hearing from its holder, and whether it is renewed.
#[pyclass(frozen, eq, module = "redfence")]
#[derive(PartialEq)]
pub struct Lease(pub redfence::Lease);

#[pymethods]
impl Lease {
    /// A lease that is renewed every third of `ttl`, until the lock is released.
    #[staticmethod]
    fn renewing(ttl: Seconds) -> Self {
        Self(redfence::Lease::renewing(ttl.0))
    }

    /// A lease that only `Guard.extend` prolongs.
    #[staticmethod]
    fn fixed(ttl: Seconds) -> Self {
        Self(redfence::Lease::fixed(ttl.0))
    }

    /// A copy that ends the lock this long after it was taken, whatever renews it.
    fn max_hold(&self, limit: Seconds) -> Self {
        Self(self.0.max_hold(limit.0))
    }

    /// A copy that keeps the name taken this long after the grant, even if it is released.
    fn min_hold(&self, minimum: Seconds) -> Self {
        Self(self.0.min_hold(minimum.0))
    }

    /// A copy that is renewed at this period.
    fn renew_every(&self, period: Seconds) -> Self {
        Self(self.0.renew_every(period.0))
    }

    fn __repr__(&self) -> String {
        format!("<redfence.{:?}>", self.0)
    }
}
