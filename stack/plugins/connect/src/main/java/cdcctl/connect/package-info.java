/** The connector and its task, which drive the packages below. Those import only `source` and `model`. */
package cdcctl.connect;
