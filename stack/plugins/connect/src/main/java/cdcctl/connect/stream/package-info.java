/** From pgoutput's bytes to whole rows in the order of a table's schema. */
package cdcctl.connect.stream;
