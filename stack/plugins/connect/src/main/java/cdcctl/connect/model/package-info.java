/** What the other packages share: a table's schema, a change, a command and a table's progress. No I/O. */
package cdcctl.connect.model;
