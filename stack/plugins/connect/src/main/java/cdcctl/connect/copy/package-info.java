/** Reads a table's rows between the stream's events. */
package cdcctl.connect.copy;
