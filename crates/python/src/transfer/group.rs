//! Groups of peers.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyString};
use seamweld_transfer::{self as transfer, Contact, Error, Role};

use super::convert::{Seconds, blocking, contact, invalid, raise};
use super::engine::Engine;
use super::peer::Peer;

/// Peers by name, which are linked, asked and unlinked together. Transfers to them use `transport`, if it is given.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Group {
    group: transfer::Group,
    engine: Py<Engine>,
}

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (engine, *, transport=None))]
    fn new(engine: Bound<Engine>, transport: Option<&str>) -> PyResult<Self> {
        let required = transport.map(str::parse).transpose().map_err(raise)?;
        Ok(Self { group: transfer::Group::new(&engine.get().0, required), engine: engine.unbind() })
    }

    /// Connects to all of these tickets or addresses at once. Gives each one's `Peer`, or the exception that says why
    /// there is none.
    #[pyo3(signature = (contacts, *, timeout=None))]
    fn link(&self, contacts: &Bound<PyAny>, timeout: Option<Seconds>) -> PyResult<Vec<Py<PyAny>>> {
        if contacts.is_instance_of::<PyBytes>() || contacts.is_instance_of::<PyString>() {
            return Err(invalid("link takes a list of tickets or addresses, not one"));
        }
        let py = contacts.py();
        let contacts: Vec<Contact> =
            contacts.try_iter()?.map(|it| contact(&it?)).collect::<PyResult<_>>()?;
        let outcomes = blocking(py, timeout, |options| Ok(self.group.link(&contacts, options)))?;
        let object = |outcome| match outcome {
            Ok(peer) => Py::new(py, self.wrap(py, peer)).map(Py::into_any),
            Err(error) => Ok(exception(py, error)),
        };
        outcomes.into_iter().map(object).collect()
    }

    /// Removes the named members, or all; waits for the transfers posted to them, and closes their links.
    #[pyo3(signature = (names=None, *, timeout=None))]
    fn unlink(
        &self,
        py: Python,
        names: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<()> {
        if names.is_some_and(|it| it.is_instance_of::<PyString>()) {
            return Err(invalid("unlink takes a list of names, not one"));
        }
        let names = names.map_or_else(|| Ok(self.names()), |it| it.extract())?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        blocking(py, timeout, |options| self.group.unlink(&names, options))
    }

    /// Its members, in the order of their names. With a `role`, only those that answer that they can play it now.
    #[pyo3(signature = (role=None, *, timeout=None))]
    fn members(
        &self,
        py: Python,
        role: Option<&str>,
        timeout: Option<Seconds>,
    ) -> PyResult<Vec<Peer>> {
        let members = match role.map(str::parse::<Role>).transpose().map_err(raise)? {
            None => self.group.members(),
            Some(wanted) => {
                let roles = blocking(py, timeout, |options| Ok(self.group.roles(options)))?;
                let plays = |role| role == wanted || role == Role::Both;
                roles
                    .into_iter()
                    .filter_map(|(peer, role)| role.is_ok_and(plays).then_some(peer))
                    .collect()
            }
        };
        Ok(members.into_iter().map(|peer| self.wrap(py, peer)).collect())
    }

    /// Asks every member for its role. One that does not answer has the exception instead.
    #[pyo3(signature = (*, timeout=None))]
    fn roles(&self, py: Python, timeout: Option<Seconds>) -> PyResult<BTreeMap<String, Py<PyAny>>> {
        let roles = blocking(py, timeout, |options| Ok(self.group.roles(options)))?;
        let name = |role: Role| PyString::new(py, role.name()).into_any().unbind();
        let entry = |(peer, role): (transfer::Peer, Result<Role, Error>)| {
            (peer.name().to_owned(), role.map_or_else(|error| exception(py, error), name))
        };
        Ok(roles.into_iter().map(entry).collect())
    }

    fn __getitem__(&self, py: Python, name: &str) -> PyResult<Peer> {
        self.group.get(name).map(|peer| self.wrap(py, peer)).map_err(raise)
    }

    /// Its members' names, in order.
    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.names().into_pyobject(py)?.try_iter()
    }

    fn __len__(&self) -> usize {
        self.group.members().len()
    }
}

impl Group {
    fn names(&self) -> Vec<String> {
        self.group.members().iter().map(|peer| peer.name().to_owned()).collect()
    }

    fn wrap(&self, py: Python, peer: transfer::Peer) -> Peer {
        Peer { peer, engine: self.engine.clone_ref(py) }
    }
}

fn exception(py: Python, error: Error) -> Py<PyAny> {
    raise(error).into_value(py).into_any()
}
