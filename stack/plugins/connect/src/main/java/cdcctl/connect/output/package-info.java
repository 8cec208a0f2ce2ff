/** What goes to Kafka: Avro envelopes, markers, and the state that is saved with them as Connect offsets. */
package cdcctl.connect.output;
