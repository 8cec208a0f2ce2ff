/** Ordinary connections to the source, for what the replication stream does not carry. */
package cdcctl.connect.source;
